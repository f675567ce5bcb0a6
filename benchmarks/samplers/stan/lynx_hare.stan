functions {
  vector rates(real t, vector u, real alpha, real beta, real gamma, real delta) {
    return [(alpha - beta * u[2]) * u[1], (delta * u[1] - gamma) * u[2]]';
  }
}
data { int n; array[n] real t; vector[n] hare; vector[n] lynx; }
parameters {
  real<lower=0> alpha; real<lower=0> beta; real<lower=0> gamma; real<lower=0> delta;
  vector<lower=0>[2] start; vector<lower=0>[2] sigma;
}
model {
  array[n] vector[2] u;
  u[1] = start;
  u[2:n] = ode_rk45_tol(rates, start, t[1], t[2:n], 1e-5, 1e-3, 500, alpha, beta, gamma, delta);
  [alpha, gamma] ~ normal(1, 0.5);
  [beta, delta] ~ normal(0.05, 0.05);
  start ~ lognormal(log(10), 1);
  sigma ~ lognormal(-1, 1);
  hare ~ lognormal(log(u[:, 1]), sigma[1]);
  lynx ~ lognormal(log(u[:, 2]), sigma[2]);
}
