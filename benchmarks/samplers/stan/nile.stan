data { int n; vector[n] y; }
parameters { real<lower=0> sigma; real<lower=0> drift; vector[n] z; }
transformed parameters { vector[n] level = 1000 + cumulative_sum(append_row(500 * z[1], drift * z[2:n])); }
model {
  sigma ~ normal(0, 200);
  drift ~ normal(0, 100);
  z ~ std_normal();
  y ~ normal(level, sigma);
}
