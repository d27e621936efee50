# Writes the figures that the tests of predictions and checks expect. From the project's root:
#   Rscript tests/inference/checks_from_r.R
# It needs the packages car, jsonlite, MASS, nnet, ordinal, pROC, pscl, sandwich and VGAM.
d <- read.csv("examples/birthwt.csv")
d$visits <- factor(pmin(d$ftv, 2), ordered = TRUE)
d$group <- factor(d$race)
tight <- glm.control(epsilon = 1e-13, maxit = 200)
z <- qnorm(0.975)
some <- c(1, 2, 13, 68, 133, 189)
out <- list(rows = some - 1)

inflation <- function(fit) { v <- car::vif(fit); unname(if (is.matrix(v)) v[, 1] else v) }
of_glm <- function(fit, rows = some) {
  link <- predict(fit, se.fit = TRUE)
  reach <- if (grepl("quasi", fit$family$family)) qt(0.975, df.residual(fit)) else z
  columns <- list(
    estimate = fitted(fit), std_error = predict(fit, type = "response", se.fit = TRUE)$se.fit,
    conf_low = fit$family$linkinv(link$fit - reach * link$se.fit),
    conf_high = fit$family$linkinv(link$fit + reach * link$se.fit),
    linear = link$fit, linear_error = link$se.fit,
    response = residuals(fit, "response"), pearson = residuals(fit, "pearson"), deviance = residuals(fit),
    leverage = hatvalues(fit), cooks_distance = cooks.distance(fit)
  )
  c(lapply(columns, function(x) unname(x[rows])), list(
    quartiles = unname(quantile(residuals(fit))), null_test = fit$null.deviance - deviance(fit),
    pearson_sum = sum(residuals(fit, "pearson")^2), deviance_sum = deviance(fit), df = df.residual(fit)
  ), if (length(coef(fit)) > 2) list(vif = inflation(fit)))
}
right <- ~ age + lwt + factor(race) + smoke
logit <- glm(update(right, low ~ .), binomial, d, control = tight)
fits <- list(
  logit = logit,
  probit = glm(update(right, low ~ .), binomial("probit"), d, control = tight),
  poisson = glm(update(right, ftv ~ .), poisson, d, control = tight),
  quasi = glm(update(right, ftv ~ .), quasipoisson, d, control = tight),
  negbin = MASS::glm.nb(update(right, ftv ~ .), d, control = glm.control(epsilon = 1e-11, maxit = 200))
)
out$glm <- lapply(fits, of_glm)

linear <- lm(update(right, bwt ~ .), d)
out$lm <- list(
  prediction = unname(predict(linear, interval = "confidence")[some, ]), leverage = unname(hatvalues(linear)[some]),
  cooks_distance = unname(cooks.distance(linear)[some]), vif = inflation(linear),
  r_squared = c(summary(linear)$r.squared, summary(linear)$adj.r.squared), f = unname(summary(linear)$fstatistic)
)

menarche <- glm(cbind(Menarche, Total - Menarche) ~ Age, binomial, MASS::menarche, control = tight)
out$menarche <- of_glm(menarche, 1:25)
dose <- function(fit) { x <- MASS::dose.p(fit, p = c(0.1, 0.5, 0.9)); list(estimate = c(x), std_error = c(attr(x, "SE"))) }
out$doses <- list(
  logit = dose(menarche), probit = dose(update(menarche, family = binomial("probit"))),
  logged = dose(update(menarche, . ~ log(Age)))
)

x <- model.matrix(logit)[some, ]
clustered <- sandwich::vcovCL(logit, cluster = d$ftv, type = "HC0")
out$clustered_error <- unname(sqrt(rowSums((x %*% clustered) * x)))
area <- function(events, p) as.numeric(pROC::ci.auc(pROC::roc(events, p, direction = "<", quiet = TRUE)))
out$auc <- area(d$low, fitted(logit))
out$tied_auc <- area(d$low, fitted(glm(low ~ smoke + ui, binomial, d)))
out$accuracy <- c(prop.test(sum((fitted(logit) >= 0.3) == d$low), 189, correct = FALSE)$conf.int)

pseudo <- function(fit) { invisible(capture.output(r <- pscl::pR2(fit))); unname(r[c("G2", "McFadden", "r2ML", "r2CU")]) }
ordered <- ordinal::clm(update(right, visits ~ .), data = d)
polr <- MASS::polr(update(right, visits ~ .), d, Hess = TRUE, control = list(reltol = 1e-14))
multinomial <- nnet::multinom(group ~ age + lwt + smoke, d, model = TRUE, trace = FALSE, reltol = 1e-15, maxit = 1000)
out$pseudo <- list(logit = pseudo(logit), poisson = pseudo(fits$poisson), ordinal = pseudo(polr), multinomial = pseudo(multinomial))
new <- d[some, c("age", "lwt", "race", "smoke")]
levels <- predict(ordered, new, se.fit = TRUE, interval = TRUE)
out$ordinal <- c(lapply(levels, unname), list(
  cumulative = unname(predict(ordered, new, type = "cum.prob")$cprob1[, 1:2]), vif = inflation(polr)
))
vglm <- VGAM::vglm(factor(race) ~ age + lwt + smoke, VGAM::multinomial(refLevel = 1), d, epsilon = 1e-13)
out$multinomial <- list(
  fit = unname(fitted(multinomial)[some, ]), leverage = unname(rowSums(VGAM::hatvalues(vglm))[some]),
  auc = sapply(1:3, function(j) area(1 * (d$race == j), fitted(multinomial)[, j]))
)
inflated <- pscl::zeroinfl(ftv ~ age + smoke | lwt, d, reltol = 1e-15)
out$inflated <- list(
  mean = unname(fitted(inflated)[some]), counts = unname(predict(inflated, type = "prob")[some, 1:4]),
  pearson = unname(residuals(inflated, "pearson")[some])
)
jsonlite::write_json(out, "tests/inference/checks_from_r.json", digits = I(10), auto_unbox = TRUE)
