data { int n; matrix[n, 3] X; vector[n] y; }
transformed data { matrix[n, 4] signed_X = diag_pre_multiply(2 * y - 1, append_col(rep_vector(1, n), X)); }
parameters { real a; vector[3] b; }
model { a ~ normal(0, 2); b ~ std_normal(); target += std_normal_lcdf(signed_X * append_row(a, b)); }
