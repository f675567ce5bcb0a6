data { int n; vector[n] y; }
transformed data { matrix[n - 5, 5] X; for (k in 1:5) X[:, k] = y[6 - k:n - k]; vector[n - 5] later = y[6:n]; }
parameters { real alpha; vector[5] beta; real<lower=0> sigma; }
model { alpha ~ normal(0, 10); beta ~ normal(0, 10); sigma ~ cauchy(0, 2.5); later ~ normal_id_glm(X, alpha, beta, sigma); }
