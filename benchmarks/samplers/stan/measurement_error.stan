data { int n; vector[n] x, y; }
parameters { real a, b, m; real<lower=0> sigma, s; vector[n] truth; }
model {
  a ~ normal(0, 5); b ~ normal(0, 5); m ~ normal(0, 5); sigma ~ std_normal(); s ~ normal(0, 2);
  truth ~ normal(m, s); x ~ normal(truth, 0.6); y ~ normal(a + b * truth, sigma);
}
