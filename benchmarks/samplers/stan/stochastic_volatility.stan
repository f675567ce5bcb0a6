data { int n; vector[n] y; }
parameters { real mu; real<lower=0, upper=1> phi; real<lower=0> tau; vector[n] z; }
transformed parameters {
  vector[n] h = tau * z;
  h[1] /= sqrt(1 - square(phi));
  for (i in 2:n) h[i] += phi * h[i - 1];
  h += mu;
}
model {
  mu ~ normal(0, 5);
  phi ~ beta(20, 1.5);
  tau ~ std_normal();
  z ~ std_normal();
  y ~ normal(0, exp(h / 2));
}
