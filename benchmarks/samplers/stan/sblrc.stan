data { int n; int D; matrix[n, D] X; vector[n] y; }
parameters { vector[D] beta; real<lower=0> sigma; }
model { beta ~ normal(0, 10); sigma ~ normal(0, 10); y ~ normal_id_glm(X, 0, beta, sigma); }
