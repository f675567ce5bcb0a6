data { int n; matrix[n, 120] X; vector[n] y; }
parameters { real<lower=0> tau, slab, sigma; vector<lower=0>[120] local; vector[120] z; }
transformed parameters { vector[120] b = z .* local .* (tau * sqrt(slab ./ (slab + square(tau * local)))); }
model {
  tau ~ cauchy(0, 0.01); local ~ cauchy(0, 1); slab ~ inv_gamma(2, 8); sigma ~ normal(0, 2); z ~ std_normal();
  y ~ normal_id_glm(X, 0, b, sigma);
}
