data { int n; matrix[n, 3] X; vector[n] y; }
parameters { real a; vector[3] b; real<lower=0> phi; }
model { a ~ normal(0, 2); b ~ std_normal(); phi ~ gamma(2, 0.1); y ~ beta_proportion(inv_logit(a + X * b), phi); }
