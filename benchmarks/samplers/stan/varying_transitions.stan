// The forward algorithm, in scalars and without logs.
data {
  int n;
  vector[n] x, y;
}
parameters {
  vector[2] leave, slope;
  ordered[2] emitted;
}
model {
  vector[n] p = inv_logit(leave[1] + slope[1] * x), q = inv_logit(leave[2] + slope[2] * x);
  vector[n] first = exp(-0.5 * square(y - emitted[1])), second = exp(-0.5 * square(y - emitted[2]));
  vector[n] totals;
  real in_first = 0.5;
  leave ~ normal(-1.5, 0.7);
  slope ~ std_normal();
  emitted ~ normal(0, 3);
  for (i in 1:n) {
    real ahead = i == 1 ? 0.5 : in_first * (1 - p[i]) + (1 - in_first) * q[i];
    totals[i] = ahead * first[i] + (1 - ahead) * second[i];
    in_first = ahead * first[i] / totals[i];
  }
  target += sum(log(totals));
}
