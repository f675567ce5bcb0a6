data { int n; array[n] int subject; vector[n] t, dose, conc; }
parameters { vector[3] mu; vector<lower=0>[3] tau; real<lower=0> sigma; matrix[12, 3] z; }
transformed parameters {
  vector[12] ka = exp(mu[1] + tau[1] * z[:, 1]);
  vector[12] ke = exp(mu[2] + tau[2] * z[:, 2]);
  vector[12] V = exp(mu[3] + tau[3] * z[:, 3]);
}
model {
  vector[12] height = ka ./ ((ka - ke) .* V);
  conc ~ normal(dose .* height[subject] .* (exp(-ke[subject] .* t) - exp(-ka[subject] .* t)), sigma);
  mu ~ normal([0.4, -2.5, -0.7], 0.5); tau ~ normal(0, 0.5); sigma ~ std_normal(); to_vector(z) ~ std_normal();
}
