// Non-centred, with one Cholesky factor for all the groups.
data {
  int n, T, G;
  array[T] real t;
  array[n] int time, group;
  vector[n] y;
}
transformed data {
  array[n] int cell;
  for (i in 1:n) cell[i] = group[i] * T + time[i] + 1;
}
parameters {
  vector<lower=0>[3] size;
  vector<lower=0>[2] length;
  real<lower=0> scatter;
  vector[T] z_shared;
  matrix[T, G] z_own;
}
model {
  matrix[T, T] slow = gp_exp_quad_cov(t, 1.0, length[1]);
  vector[T] shared = cholesky_decompose(add_diag(square(size[1]) * slow, 1e-6)) * z_shared;
  matrix[T, G] own = cholesky_decompose(add_diag(square(size[2]) * slow + gp_exp_quad_cov(t, size[3], length[2]), 1e-6)) * z_own;
  size ~ normal(0, [1, 0.5, 0.5]);
  length ~ lognormal(log([8, 2]), 0.2);
  scatter ~ lognormal(-1, 0.3);
  z_shared ~ std_normal();
  to_vector(z_own) ~ std_normal();
  y ~ normal(to_vector(own + rep_matrix(shared, G))[cell], scatter);
}
