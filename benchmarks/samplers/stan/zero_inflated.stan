data { int n; matrix[n, 3] X; array[n] int art; }
transformed data {
  int zeros = 0;
  for (count in art) zeros += count == 0;
  array[n] int order = sort_indices_asc(art);
  matrix[zeros, 3] X0 = X[order[:zeros]];
  matrix[n - zeros, 3] X1 = X[order[zeros + 1:]];
  matrix[n - zeros, 2] Z1 = X1[:, :2];
  array[n - zeros] int counts = art[order[zeros + 1:]];
}
parameters { vector[3] b; vector[2] g; real<lower=0> phi; }
model {
  vector[zeros] odds = X0[:, :2] * g;
  b ~ std_normal(); g ~ std_normal(); phi ~ gamma(2, 0.5);
  target += log_sum_exp(odds, -phi * log1p_exp(X0 * b - log(phi))) - log1p_exp(odds);
  0 ~ bernoulli_logit_glm(Z1, 0, g);
  counts ~ neg_binomial_2_log_glm(X1, 0, b, phi);
}
