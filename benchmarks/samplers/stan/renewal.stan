// Each day takes one dot product over a slice of the days before it.
data {
  int n, L;
  vector[L] w;
  array[n] int region, y;
  vector[n] shut;
}
transformed data {
  int G = max(region) + 1;
  int T = n %/% G;
  vector[L] oldest_first = reverse(w);
}
parameters {
  real<lower=0> R;
  real cut;
  vector<lower=0>[G] first;
}
model {
  vector[n] growth = R * exp(-cut * shut);
  vector[n] i;
  R ~ lognormal(0.5, 0.2);
  cut ~ normal(0.7, 0.3);
  first ~ lognormal(3, 0.5);
  for (g in 1:G) {
    int before = (g - 1) * T;
    i[before + 1] = first[g];
    for (t in 2:T) {
      int lags = min(L, t - 1);
      i[before + t] = growth[before + t] * dot_product(segment(i, before + t - lags, lags), tail(oldest_first, lags));
    }
  }
  y ~ poisson(i + 1);
}
