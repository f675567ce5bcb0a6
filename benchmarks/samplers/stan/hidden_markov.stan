data { int n; vector[n] y; }
parameters { array[2] simplex[2] P; ordered[2] mu; }
model {
  matrix[2, n] log_omega;
  for (k in 1:2) log_omega[k] = -0.5 * square(y - mu[k])';
  mu ~ normal(6, 5);
  target += hmm_marginal(log_omega, append_row(P[1]', P[2]'), [0.5, 0.5]');
}
