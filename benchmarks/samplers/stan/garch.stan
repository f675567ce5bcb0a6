data { int n; vector[n] y; real sigma1; }
parameters { real mu; real<lower=0> alpha0; real<lower=0, upper=1> alpha1; real<lower=0, upper=1 - alpha1> beta1; }
model {
  vector[n] v;
  v[1] = square(sigma1);
  for (i in 2:n) v[i] = alpha0 + alpha1 * square(y[i - 1] - mu) + beta1 * v[i - 1];
  y ~ normal(mu, sqrt(v));
}
