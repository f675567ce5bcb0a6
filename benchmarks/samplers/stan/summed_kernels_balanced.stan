// The processes are integrated out, by splitting the rows into the mean over groups and the contrasts between groups.
// That needs a complete table, which bayesd's model does not. They are not drawn afterwards, as bayesd's are.
data {
  int n, T, G;
  array[T] real t;
  vector[n] y;
}
transformed data {
  matrix[T, G] table = to_matrix(y, T, G);
  vector[T] average = table * rep_vector(1.0 / G, G);
  matrix[T, G] contrasts = table - rep_matrix(average, G);
}
parameters {
  vector<lower=0>[3] size;
  vector<lower=0>[2] length;
  real<lower=0> scatter;
}
model {
  matrix[T, T] slow = gp_exp_quad_cov(t, 1.0, length[1]);
  matrix[T, T] own = add_diag(square(size[2]) * slow + gp_exp_quad_cov(t, size[3], length[2]), square(scatter) + 1e-6);
  matrix[T, T] root = cholesky_decompose(own);
  size ~ normal(0, [1, 0.5, 0.5]);
  length ~ lognormal(log([8, 2]), 0.2);
  scatter ~ lognormal(-1, 0.3);
  target += -(G - 1) * sum(log(diagonal(root))) - 0.5 * sum(square(mdivide_left_tri_low(root, contrasts)));
  average ~ multi_normal_cholesky(rep_vector(0, T), cholesky_decompose(add_diag(square(size[1]) * slow, 1e-6) + own / G));
}
