data { int n; array[n] int switched; vector[n] dist; vector[n] arsenic; }
transformed data { matrix[n, 2] X = append_col(dist / 100, arsenic); }
parameters { real alpha; vector[2] beta; }
model { switched ~ bernoulli_logit_glm(X, alpha, beta); }
