data { int n; matrix[n, 100] X; array[n] int y; }
parameters { real a; vector[100] b; }
model { a ~ normal(0, 2); b ~ std_normal(); y ~ bernoulli_logit_glm(X, a, b); }
