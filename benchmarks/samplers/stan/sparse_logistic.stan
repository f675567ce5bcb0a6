// Non-centred, with the GLM function.
data {
  int N, D;
  matrix[N, D] X;
  array[N] int y;
}
parameters {
  real intercept;
  vector[D] z;
  vector<lower=0>[D] local;
  real<lower=0> tau, slab;
}
model {
  vector[D] scale = tau * local;
  intercept ~ std_normal();
  z ~ std_normal();
  local ~ cauchy(0, 1);
  tau ~ cauchy(0, 0.02);
  slab ~ inv_gamma(2, 8);
  y ~ bernoulli_logit_glm(X, intercept, z .* scale .* sqrt(slab ./ (slab + square(scale))));
}
