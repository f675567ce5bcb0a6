// The rows are 12 subjects, one after another, each with 10 rising times after 0.
functions {
  vector rates(real t, vector u, real ka, real ke) { return [-ka * u[1], ka * u[1] - ke * u[2]]'; }
}
data { int n; array[n] real t; vector[n] dose; vector[n] conc; }
parameters { vector[3] mu; vector<lower=0>[3] tau; real<lower=0> sigma; matrix[12, 3] z; }
transformed parameters {
  vector[12] ka = exp(mu[1] + tau[1] * z[:, 1]);
  vector[12] ke = exp(mu[2] + tau[2] * z[:, 2]);
  vector[12] V = exp(mu[3] + tau[3] * z[:, 3]);
}
model {
  for (s in 1:12) {
    int last = 10 * s;
    array[10] vector[2] u = ode_rk45(rates, [dose[last], 0]', 0, t[(last - 9):last], ka[s], ke[s]);
    conc[(last - 9):last] ~ normal(to_vector(u[:, 2]) / V[s], sigma);
  }
  mu ~ normal([0.4, -2.5, -0.7], 0.5);
  tau ~ normal(0, 0.5);
  sigma ~ std_normal();
  to_vector(z) ~ std_normal();
}
