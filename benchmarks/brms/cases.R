# The formulas, on datasets of R and of its packages MASS, survival, lme4, nlme, boot, lattice and brms.
#
# `case` takes our formula, and in `theirs` that of brms where it differs. `grid` has rows whose predictions are
# compared, and `effect` a column with two values, for marginaleffects. `unlike` matches parameters that differ by design.
# `init` narrows the range of Stan's starting values, where its chains would fail to start or stay stuck.
# Where the two centre the predictors differently, the prior of the intercept is made too wide to matter.

from <- function(package, name, file = name) { found <- new.env(); data(list = file, package = package, envir = found); as.data.frame(found[[name]]) }
standardised <- function(data, columns) { data[columns] <- lapply(data[columns], function(x) (x - mean(x)) / sqrt(mean((x - mean(x))^2))); data }
undotted <- function(data) setNames(data, gsub(".", "_", names(data), fixed = TRUE))
series <- function(x) data.frame(y = as.numeric(x), t = seq_along(x))

birthwt <- transform(MASS::birthwt, kg = bwt / 1000, race = factor(race, labels = c("white", "black", "other")), visits = pmin(ftv, 3))
boston <- MASS::Boston
epil <- from("brms", "epilepsy")
inhaler <- from("brms", "inhaler")
kidney <- from("brms", "kidney")
lung <- transform(survival::lung, ecog = ph.ecog, censored = 2 - status)
sleepstudy <- lme4::sleepstudy
housing <- MASS::housing
ozone <- undotted(airquality)
quine <- MASS::quine
cars <- datasets::cars
mcycle <- MASS::mcycle
gasoline <- transform(as.data.frame(nlme::Gasoline), share = yield / 100)
orthodont <- transform(as.data.frame(nlme::Orthodont), visit = age / 2 - 3)
nitrofen <- transform(boot::nitrofen, dose = conc / 100)
schools <- data.frame(y = c(28, 8, -3, 7, -1, 1, 18, 12), s = c(15, 10, 16, 11, 9, 11, 10, 18), school = LETTERS[1:8])

# Population-level terms
case("line", cars, "dist ~ speed")
case("powers", cars, "dist ~ speed + I(speed^2)", effect = list(speed = c(10, 20)))
case("logs", trees, "log(Volume) ~ log(Girth) + log(Height)")
case("factors", warpbreaks, "breaks ~ wool * tension", effect = list(tension = c("L", "H")))
case("no intercept", chickwts, "weight ~ 0 + feed")
case("nested terms", undotted(MASS::whiteside), "Gas ~ Insul / Temp")
case("many predictors", boston, "medv ~ crim + zn + indus + chas + nox + rm + age + dis + rad + tax + ptratio + lstat")
case("log link", trees, "Volume ~ Girth + Height", link = "log")

# Families
case("student_t", setNames(stackloss, c("air", "water", "acid", "loss")), "loss ~ air + water + acid", "student_t")
case("lognormal", ozone, "Ozone ~ Temp + Wind", "lognormal", effect = list(Temp = c(70, 90)))
case("gamma", ozone, "Ozone ~ Temp + Wind", "gamma", effect = list(Wind = c(5, 15)))
case("beta", gasoline, "share ~ endpoint + vapor + ASTM", "beta")
case("bernoulli", birthwt, "low ~ age + lwt + race + smoke", "bernoulli", effect = list(smoke = c(0, 1)))
case("probit", MASS::Pima.tr, "type ~ glu + bmi + ped + age", "bernoulli", link = "probit", init = 0.01, effect = list(bmi = c(25, 35)))
case("cloglog", MASS::menarche, "Menarche | trials(Total) ~ Age", "binomial", link = "cloglog")
case("binomial", transform(esoph, n = ncases + ncontrols), "ncases | trials(n) ~ agegp + alcgp", "binomial")
case("poisson", MASS::Insurance, "Claims ~ District + Group + Age + offset(log(Holders))", "poisson", effect = list(District = c("1", "4")))
case("negative_binomial", quine, "Days ~ Eth + Sex + Age + Lrn", "negative_binomial")
case("ordinal", inhaler, "rating ~ treat + period + carry", "ordinal")
case("ordinal probit", inhaler, "rating ~ treat + period", "ordinal", link = "probit")
case("categorical", birthwt, "race ~ lwt + smoke", "categorical")
case("zero_inflated_poisson", nitrofen, "brood3 ~ dose", "zero_inflated_poisson")
case("zero_inflated_negative_binomial", quine, "Days ~ Eth + Age", "zero_inflated_negative_binomial", effect = list(Eth = c("A", "N")))
case("hurdle_lognormal", survival::tobin, "durable ~ age", "hurdle_lognormal")

# Group-level terms
case("intercepts", lme4::Dyestuff, "Yield ~ 1 + (1 | Batch)")
case("correlated slopes", sleepstudy, "Reaction ~ Days + (1 + Days | Subject)")
case("uncorrelated slopes", orthodont, "distance ~ visit + Sex + (1 + visit || Subject)")
case("crossed", lme4::Penicillin, "diameter ~ 1 + (1 | plate) + (1 | sample)")
case("nested", lme4::Pastes, "strength ~ 1 + (1 | batch/cask)")
case("binomial groups", lme4::cbpp, "incidence | trials(size) ~ period + (1 | herd)", "binomial")
case("bernoulli groups", MASS::bacteria, "y ~ trt + week + (1 | ID)", "bernoulli", effect = list(week = c(0, 6)))
case("poisson groups", epil, "count ~ zAge + zBase * Trt + (1 | patient)", "poisson", effect = list(Trt = c("0", "1")))
case("ordinal groups", inhaler, "rating ~ treat + period + (1 | subject)", "ordinal")

# What follows the outcome
case("se", schools, "y | se(s) ~ 1 + (1 | school)")
case("weights", transform(undotted(as.data.frame(state.x77)), w = Population / mean(Population)), "Murder | weights(w) ~ Illiteracy + Frost")
case("weighted bernoulli", as.data.frame(Titanic), "Survived | weights(Freq) ~ Class + Sex + Age", "bernoulli")
case("weighted ordinal", housing, "Sat | weights(Freq) ~ Infl + Type + Cont", "ordinal")
case("truncated", quakes, "mag | trunc(lb = 3.95) ~ log(stations) + I(depth / 100)", init = 0.01)
case("truncated counts", subset(quine, Days > 0), "Days | trunc(lb = 1) ~ Eth + Sex", "poisson")
case("left-censored", transform(survival::tobin, code = -(durable == 0)), "durable | cens(code) ~ age")
case("right-censored", kidney, "time | cens(censored) ~ age + sex + disease", "lognormal")
case("interval-censored", transform(MASS::geyser, low = floor(duration), high = floor(duration) + 1, code = 2), "low | cens(code, high) ~ waiting")
case("censored groups", kidney, "time | cens(censored) ~ age + sex + (1 | patient)", "gamma")
case("weibull", lung, "Surv(time, status) ~ age + sex + ecog", "weibull", theirs = "time | cens(censored) ~ age + sex + ecog", unlike = "Intercept", is_centred_alike = FALSE)
case("cox", lung, "Surv(time, status) ~ age + sex + ecog", "cox", theirs = "time | cens(censored) + BASELINE ~ age + sex + ecog")
case("cox groups", lung, "Surv(time, status) ~ sex + ecog + (1 | inst)", "cox", theirs = "time | cens(censored) + BASELINE ~ sex + ecog + (1 | inst)")

# Formulas for other parameters
case("sigma", cars, c("dist ~ speed", "sigma ~ speed"))
case("sigma by label", InsectSprays, c("count ~ spray", "sigma ~ spray"))
case("sigma by group", sleepstudy, c("Reaction ~ Days + (1 | Subject)", "sigma ~ 1 + (1 | Subject)"))
case("phi", quine, c("Days ~ Eth + Age", "phi ~ Eth"), "negative_binomial")
case("beta phi", gasoline, c("share ~ endpoint + ASTM", "phi ~ endpoint"), "beta", init = 0.01)
case("shape", ozone, c("Ozone ~ Temp + Wind", "shape ~ Temp"), "gamma")
case("p_zero", nitrofen, c("brood2 ~ dose", "p_zero ~ dose"), "zero_inflated_poisson")
case("hurdle p_zero", quine, c("Days ~ Eth + Sex", "p_zero ~ Eth"), "hurdle_lognormal")

# Several outcomes
case("mediation", mtcars, c("wt ~ hp", "mpg ~ hp + wt"))
case("two families", birthwt, c("lwt ~ age", "low ~ lwt + smoke"), list(lwt = "lognormal", low = "bernoulli"))
case("mvbind", MASS::cats, "mvbind(Bwt, Hwt) ~ Sex")
case("mvbind of three", MASS::crabs, "mvbind(FL, RW, BD) ~ sp + CL")

# Special terms
case("mo", birthwt, "kg ~ mo(visits) + smoke", is_centred_alike = FALSE)
case("mo of labels", transform(esoph, n = ncases + ncontrols), "ncases | trials(n) ~ mo(agegp) + mo(alcgp)", "binomial", is_centred_alike = FALSE)
case("mo interaction", transform(ToothGrowth, step = match(dose, c(0.5, 1, 2))), "len ~ mo(step) * supp", is_centred_alike = FALSE)
case("me", transform(MASS::cats, error = 0.15), "Hwt ~ me(Bwt, error)", is_centred_alike = FALSE)
case("me bernoulli", transform(MASS::Pima.tr, error = 10), "type ~ me(glu, error) + bmi", "bernoulli", is_centred_alike = FALSE)
case("ar", series(LakeHuron), "y ~ t + ar(t, p = 2)")
case("ar by group", sleepstudy, "Reaction ~ Days + ar(Days, Subject) + (1 | Subject)")
case("ar student_t", series(lh), "y ~ ar(t)", "student_t")
case("ar poisson", series(discoveries), "y ~ ar(t)", "poisson", theirs = "y ~ ar(t, cov = TRUE)")
case("horseshoe", standardised(MASS::UScrime, 1:15), "log(y) ~ M + So + Ed + Po1 + Po2 + LF + Pop + NW + U1 + U2 + GDP + Ineq + Prob + Time", nonzero = 4)
case("horseshoe bernoulli", standardised(MASS::Pima.tr, 1:7), "type ~ npreg + glu + bp + skin + bmi + ped + age", "bernoulli", nonzero = 3)
case("prior_only", cars, "dist ~ speed", prior_only = TRUE)

# Smooth terms
case("s", mcycle, "accel ~ s(times)", theirs = "accel ~ s(times, k = 20)", grid = data.frame(times = c(10, 20, 30, 40, 50)))
case("s and sigma", mcycle, c("accel ~ s(times)", "sigma ~ s(times)"), theirs = c("accel ~ s(times, k = 20)", "sigma ~ s(times, k = 20)"), grid = data.frame(times = c(10, 20, 30, 40, 50)))
case("s bernoulli", MASS::Pima.te, "type ~ s(age) + glu", "bernoulli", grid = data.frame(age = c(25, 35, 45, 55), glu = 120))
case("s by", as.data.frame(CO2), "uptake ~ Type + s(conc, by = Type, k = 7) + (1 | Plant)", grid = data.frame(conc = c(175, 350, 675), Type = rep(c("Quebec", "Mississippi"), each = 3), Plant = rep(c("Qn1", "Mn1"), each = 3)))
case("surface", ozone, "log(Ozone) ~ s(Temp, Wind)", theirs = "log(Ozone) ~ t2(Temp, Wind)", grid = data.frame(Temp = c(65, 75, 80, 90), Wind = c(12, 10, 14, 6)))
case("gp", lattice::ethanol, "NOx ~ gp(E)", theirs = "NOx ~ gp(E, scale = FALSE)", grid = data.frame(E = c(0.6, 0.8, 0.9, 1.1, 1.3)))
