data { int n; matrix[n, 2] X; array[n] int y; }
transformed data { array[n] int level; for (i in 1:n) level[i] = y[i] + 1; }
parameters { vector[2] b; ordered[2] cut; }
model { b ~ std_normal(); cut ~ normal(0, 3); level ~ ordered_logistic_glm(X, b, cut); }
