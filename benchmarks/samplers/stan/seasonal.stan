// The states are integrated out. They are not drawn afterwards, as bayesd's are.
data {
  int n, L;
  vector[n] y;
}
transformed data {
  matrix[n, n] walk = rep_matrix(0, n, n);
  matrix[n, n] sums = rep_matrix(0, n, n);
  for (t in 1:n) {
    for (s in 1:t) {
      walk[t, s] = 1;
      sums[t, s] = s == t || (t > L && t - s <= L);
    }
  }
  matrix[n, n] season = inverse(sums);
  matrix[n, n] of_start = 25 + tcrossprod(season[:, 1:L]);
  matrix[n, n] of_drift = tcrossprod(walk[:, 2:n]);
  matrix[n, n] of_change = tcrossprod(season[:, (L + 1):n]);
}
parameters {
  real<lower=0> drift, change, noise;
}
model {
  drift ~ normal(0, 0.2);
  change ~ normal(0, 0.1);
  noise ~ normal(0, 0.5);
  y ~ multi_normal_cholesky(rep_vector(0, n), cholesky_decompose(
    add_diag(of_start + square(drift) * of_drift + square(change) * of_change, square(noise))));
}
