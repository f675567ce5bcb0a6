data { int n; vector[n] y; }
parameters { simplex[2] w; ordered[2] mu; vector<lower=0>[2] sigma; }
model {
  vector[2] lead = log(w) - log(sigma);
  mu ~ normal(70, 20);
  sigma ~ normal(0, 10);
  target += log_sum_exp(lead[1] - 0.5 * square((y - mu[1]) / sigma[1]), lead[2] - 0.5 * square((y - mu[2]) / sigma[2]));
}
