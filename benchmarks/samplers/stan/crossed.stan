data { int n, n_student, n_lecturer; array[n] int student, lecturer; vector[n] service, y; }
transformed data { matrix[n, 1] X = to_matrix(service, n, 1); }
parameters {
  real a, b; real<lower=0> s_student, s_lecturer, sigma;
  vector<multiplier=s_student>[n_student] u; vector<multiplier=s_lecturer>[n_lecturer] v;
}
model {
  vector[n_lecturer] shifted = a + v;
  a ~ normal(3, 2); b ~ std_normal(); s_student ~ std_normal(); s_lecturer ~ std_normal(); sigma ~ normal(0, 2);
  u ~ normal(0, s_student); v ~ normal(0, s_lecturer);
  y ~ normal_id_glm(X, u[student] + shifted[lecturer], [b]', sigma);
}
