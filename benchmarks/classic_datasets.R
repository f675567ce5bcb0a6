# Prints, as JSON, datasets of lme4, MASS and survival, each with a formula and the estimates of its usual R function.
suppressMessages({library(lme4); library(MASS); library(survival)})

cases <- list()
case <- function(name, data, formula, family, fitter, ...) {
  data <- as.data.frame(data)
  used <- na.omit(data[all.vars(as.formula(formula))])
  sent <- lapply(used, function(own) if (is.factor(own)) as.character(own) else own)
  for (column in setdiff(names(used), all.vars(as.formula(formula))[1])) {
    # bayesd contrasts labels with the first in sorted order.
    if (is.factor(used[[column]])) used[[column]] <- factor(sent[[column]], sort(unique(sent[[column]]), method = "radix"))
  }
  fit <- suppressWarnings(fitter(as.formula(formula), used))
  table <- if (inherits(fit, "survreg")) summary(fit)$table else coef(summary(fit))
  table <- table[!grepl("\\||Log\\(scale", rownames(table)), 1:2, drop = FALSE]
  cases[[name]] <<- list(request = list(formula = formula, family = family, data = sent, ...),
                         names = I(rownames(table)), estimates = I(unname(table[, 1])), errors = I(unname(table[, 2])))
}
with_left <- function(formula, left) as.formula(call("~", left, formula[[3]]))
general <- function(family) function(formula, data) glm(formula, family, data)
mixed <- function(family) function(formula, data) glmer(formula, data, family)
survival <- function(law) function(formula, data) survreg(with_left(formula, quote(Surv(time, !censored))), data, dist = law)

case("sleepstudy", sleepstudy, "Reaction ~ Days + (1 + Days | Subject)", "normal", lmer)
case("Dyestuff", Dyestuff, "Yield ~ 1 + (1 | Batch)", "normal", lmer)
case("Penicillin", Penicillin, "diameter ~ 1 + (1 | plate) + (1 | sample)", "normal", lmer)
case("Pastes", Pastes, "strength ~ 1 + (1 | batch/cask)", "normal", lmer)
case("cake", cake, "angle ~ recipe + temp + (1 | recipe:replicate)", "normal", lmer)
case("cbpp", cbpp, "incidence | trials(size) ~ period + (1 | herd)", "binomial",
     function(formula, data) glmer(with_left(formula, quote(cbind(incidence, size - incidence))), data, binomial))
case("grouseticks", grouseticks, "TICKS ~ YEAR + cHEIGHT + (1 | BROOD) + (1 | INDEX) + (1 | LOCATION)", "poisson", mixed(poisson))
case("VerbAgg", VerbAgg, "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)", "bernoulli", mixed(binomial))
case("oats", oats, "Y ~ N + V + (1 | B/V)", "normal", lmer)
case("epil", epil, "y ~ lbase * trt + lage + V4 + (1 | subject)", "poisson", mixed(poisson))
case("bacteria", bacteria, "y ~ trt + week + (1 | ID)", "bernoulli", function(formula, data) glmer(formula, data, binomial, nAGQ = 15))
case("birthwt", birthwt, "low ~ age + lwt + factor(race) + smoke + ht + ui", "bernoulli", general(binomial))
case("quine", quine, "Days ~ Eth + Sex + Age + Lrn", "negative_binomial", glm.nb)
case("Insurance", Insurance, "Claims ~ District + Group + Age + offset(log(Holders))", "poisson", general(poisson))
case("Boston", Boston, "log(medv) ~ crim + nox + rm + I(rm^2) + log(dis) + ptratio + log(lstat)", "normal", lm)
case("whiteside", whiteside, "Gas ~ Insul * Temp", "normal", lm)
case("cats", cats, "Hwt ~ Sex + log(Bwt)", "gamma", general(Gamma("log")))
case("menarche", menarche, "Menarche | trials(Total) ~ Age", "binomial", link = "probit",
     function(formula, data) glm(with_left(formula, quote(cbind(Menarche, Total - Menarche))), binomial("probit"), data))
case("housing", housing[rep(1:72, housing$Freq), ], "Sat ~ Infl + Type + Cont", "ordinal", levels = levels(housing$Sat),
     function(formula, data) polr(formula, data, Hess = TRUE))
case("lung", transform(lung, censored = status == 1), "time | cens(censored) ~ age + sex + ph.ecog", "weibull", survival("weibull"))
case("veteran", transform(veteran, censored = status == 0), "time | cens(censored) ~ trt + celltype + karno", "lognormal", survival("lognormal"))
case("gehan", transform(gehan, censored = cens == 0), "time | cens(censored) ~ treat", "weibull", survival("weibull"))
cat(jsonlite::toJSON(cases, auto_unbox = TRUE, digits = NA))
