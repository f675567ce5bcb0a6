data { int n; vector[n] y; }
parameters { real mu; real phi; real theta; real<lower=0> sigma; }
model {
  vector[n] err;
  err[1] = y[1] - mu - phi * mu;
  for (i in 2:n) err[i] = y[i] - (mu + phi * y[i - 1] + theta * err[i - 1]);
  mu ~ normal(0, 10);
  [phi, theta] ~ normal(0, 2);
  sigma ~ cauchy(0, 2.5);
  err ~ normal(0, sigma);
}
