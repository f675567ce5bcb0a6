data {
  int n; matrix[n, 4] X; vector[4] centre, spread; array[n] int y, age, edu, age_edu, state, region_full;
  int n_age, n_edu, n_age_edu, n_state, n_region_full;
}
parameters {
  real middle; vector[4] scaled; real<lower=0> s_age, s_edu, s_both, s_state, s_region;
  vector<multiplier=s_age>[n_age] a;
  vector<multiplier=s_edu>[n_edu] b;
  vector<multiplier=s_both>[n_age_edu] c;
  vector<multiplier=s_state>[n_state] d;
  vector<multiplier=s_region>[n_region_full] e;
}
transformed parameters { vector[5] beta = append_row(middle - dot_product(scaled ./ spread, centre), scaled ./ spread); }
model {
  vector[n_age] shifted = middle + a;
  target += normal_lupdf(beta | 0, 100);
  target += std_normal_lupdf([s_age, s_edu, s_both, s_state, s_region]);
  a ~ normal(0, s_age); b ~ normal(0, s_edu); c ~ normal(0, s_both); d ~ normal(0, s_state); e ~ normal(0, s_region);
  y ~ bernoulli_logit_glm(X, shifted[age] + b[edu] + c[age_edu] + d[state] + e[region_full], scaled);
}
