# Writes from_r.json, the figures for multilevel models: Rscript from_r.R
suppressMessages({library(lme4); library(lmerTest); library(glmmTMB); library(ordinal); library(jsonlite)})
trial <- read.csv("../../examples/respiratory.csv")
tight <- glmerControl("bobyqa", optCtrl = list(rhoend = 1e-7), tolPwrss = 1e-10)
exact <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-11))
loglik <- function(model) as.numeric(logLik(model))
fixed <- function(model, table) list(loglik = loglik(model), estimate = table[, 1], std_error = table[, 2])
spreads <- function(model) as.data.frame(VarCorr(model))$sdcor
out <- list()

patients <- function(right) glmer(reformulate(c(right, "(1 | subject)"), "status"), trial, binomial, tight, nAGQ = 25)
terms <- c("baseline", "month", "treatment")
model <- patients(terms)
effects <- as.data.frame(ranef(model))
deviance_at <- update(model, formula(model), devFunOnly = TRUE)
top <- c(getME(model, "theta"), fixef(model))
excess <- function(value, j) nlminb(top[-j], function(x) deviance_at(append(x, value, j - 1)), lower = -9, upper = 9)$objective + 2 * loglik(model) - qchisq(0.95, 1)
bounds <- t(sapply(c(1, 5), function(j) sapply(c(-1, 1), function(side) uniroot(excess, top[j] + side * c(0.4, 1.4), j = j, tol = 1e-5)$root)))
out$trial <- c(fixed(model, coef(summary(model))), list(
  sd = spreads(model), modes = effects$condval, mode_sds = effects$condsd, known = fitted(model),
  typical = predict(model, re.form = NA, type = "response"), fixed_variance = var(predict(model, re.form = NA)),
  ratios = sapply(seq_along(terms), function(j) 2 * (loglik(model) - loglik(patients(terms[-j])))),
  sd_profile = bounds[1, ], profile = bounds[2, ],
  single = loglik(glm(reformulate(terms, "status"), binomial, trial))
))

sleep <- sleepstudy[-c(3, 8:10, 25:30, 77, 101:107, 150), ]
sleep$phase <- cut(sleep$Days, c(-1, 2, 5, 9), c("a", "b", "c"))
for (reml in c(TRUE, FALSE)) {
  model <- lmer(Reaction ~ Days + phase + (Days | Subject), sleep, reml, exact)
  table <- coef(summary(model)); tests <- anova(model, type = 2)
  out[[if (reml) "reml" else "ml"]] <- c(fixed(model, table), list(
    df = table[, "df"], p_value = table[, 5], spreads = spreads(model), f = tests$`F value`, den_df = tests$DenDF,
    modes = as.data.frame(ranef(model))$condval, mode_sds = as.data.frame(ranef(model))$condsd
  ))
}
out$ml$profile <- confint(lme4::lmer(Reaction ~ Days + phase + (Days | Subject), sleep, FALSE), 1:3, quiet = TRUE)
out$ml$uncorrelated <- loglik(lmer(Reaction ~ Days + phase + (Days || Subject), sleep, FALSE, exact))
out$ml$no_phase <- loglik(lmer(Reaction ~ Days + (Days | Subject), sleep, FALSE, exact))
model <- lmer(diameter ~ 1 + (1 | plate) + (1 | sample), Penicillin, control = exact)
out$penicillin <- c(fixed(model, coef(summary(model))), list(spreads = spreads(model), df = coef(summary(model))[, "df"]))

ticks <- transform(grouseticks, height = cHEIGHT / 30)
laplace <- function(...) {
  model <- glmmTMB(...)
  c(fixed(model, do.call(rbind, coef(summary(model))[1:2])), list(sd = unlist(lapply(VarCorr(model)$cond, attr, "stddev"))))
}
out$inflated <- laplace(TICKS ~ height + (1 | LOCATION), ticks, poisson, ~height)
out$hurdle <- laplace(TICKS ~ height + (1 | LOCATION), ticks, truncated_poisson, ~height)
out$crossed <- laplace(TICKS ~ height + (1 | LOCATION) + (1 | YEAR), ticks, nbinom2)
# Versions of MASS disagree about row 31.
out$slopes <- laplace(y ~ trt + period + (1 + period | subject), MASS::epil[-31, ], poisson)
out$herds <- laplace(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial("cloglog"))
model <- clmm(rating ~ temp + contact + (1 | judge), wine, link = "probit", nAGQ = 15)
out$wine <- c(fixed(model, coef(summary(model))[c(5, 6, 1:4), ]), list(sd = model$ST$judge[1]))
lines <- sprintf('"%s": %s', names(out), sapply(out, toJSON, auto_unbox = TRUE, digits = I(9)))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "from_r.json")
