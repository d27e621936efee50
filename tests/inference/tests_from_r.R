# Writes tests_from_r.json, the figures for intervals, tests and covariances: Rscript tests_from_r.R
suppressMessages({
  library(MASS); library(car); library(nnet); library(ordinal); library(pscl); library(sandwich)
  library(numDeriv); library(VGAM); library(jsonlite)
})
sorted <- function(data) data.frame(lapply(data, function(x) if (is.factor(x)) factor(as.character(x)) else x))
births <- transform(birthwt, race = factor(race))
homes <- sorted(housing); homes$Sat <- housing$Sat
people <- homes[rep(1:72, homes$Freq), ]; people$cell <- rep(1:72, homes$Freq) %% 24
days <- sorted(quine); breaks <- sorted(warpbreaks); papers <- sorted(bioChemists); cancer <- sorted(esoph)
tight <- glm.control(1e-13, 200)
lr <- function(small, large) 2 * as.numeric(logLik(large) - logLik(small))
errors <- function(V) unname(sqrt(diag(V)))
columns <- function(table, statistic, df) list(statistic = table[[statistic]], df = table[[df]])

# Each row's log-likelihood, written out, with the parameters in the order of oddsmith's tables.
design <- function(formula, data) model.matrix(formula, data)
rows <- list(
  binary = local({
    X <- design(~ age + smoke + race, births)
    function(b) dbinom(births$low, 1, plogis(X %*% b), log = TRUE)
  }),
  multinomial = local({
    X <- design(~ Infl + Cont, homes)
    function(b) { eta <- cbind(0, X %*% matrix(b, 4)); eta[cbind(1:72, as.integer(homes$Sat))] - log(rowSums(exp(eta))) }
  }),
  ordinal = local({
    X <- design(~ Infl + Cont, homes)[, -1]; y <- as.integer(homes$Sat)
    function(b) { cuts <- c(-Inf, b[4:5], Inf); eta <- X %*% b[1:3]; log(pmax(plogis(cuts[y + 1] - eta) - plogis(cuts[y] - eta), 1e-300)) }
  }),
  negbin = local({
    X <- design(~ Eth + Age, days)
    function(b) dnbinom(days$Days, exp(b[6]), mu = exp(X %*% b[1:5]), log = TRUE)
  }),
  inflated = local({
    X <- design(~ fem + ment, papers)
    function(b) { p <- plogis(b[4] + b[5] * papers$ment); log(p * (papers$art == 0) + (1 - p) * dpois(papers$art, exp(X %*% b[1:3]))) }
  })
)
counts <- list(binary = 1, multinomial = homes$Freq, ordinal = homes$Freq, negbin = 1, inflated = 1)
starts <- list(binary = rep(0, 5), multinomial = rep(0, 8), ordinal = c(0, 0, 0, -1, 1), negbin = c(3, 0, 0, 0, 0, 0), inflated = c(0.5, 0, 0, -1, 0))
# numDeriv's steps are relative, and so too short at a parameter near zero.
hessian <- function(f, b) numDeriv::hessian(function(u) f(b + (u - 1) / 10), 1 + 0 * b) * 100
minimum <- function(f, start) {
  b <- nlminb(start, f)$par
  for (k in 1:2) b <- b - solve(hessian(f, b), grad(f, b))
  list(at = b, value = f(b))
}
by_brute_force <- function(name) {
  row <- rows[[name]]; w <- counts[[name]]
  loss <- function(b) -sum(w * row(b))
  best <- minimum(loss, starts[[name]]); b <- best$at; V <- solve(hessian(loss, b)); se <- errors(V)
  fall <- function(j, value) 2 * (nlminb(0 * b[-j], function(u) loss(append(b[-j] + (value - b[j]) * V[-j, j] / V[j, j] + se[-j] * u, value, j - 1)))$objective - best$value)
  bound <- function(j, side) uniroot(function(v) fall(j, v) - qchisq(0.95, 1), b[j] + side * se[j] * c(1, 3.5), tol = 1e-9)$root
  scores <- jacobian(row, b); n <- nrow(scores)
  sums <- rowsum(w * scores, seq_len(n) %% 11)
  survey <- 1 + seq_len(n) %% 7
  weighted <- function(b) -sum(survey * row(b)); s <- minimum(weighted, b)$at; bread <- solve(hessian(weighted, s))
  L <- rbind(replace(0 * b, 2:3, c(1, -2)), replace(0 * b, 1, 1)); gap <- L %*% b - c(0.5, 0)
  list(
    low = sapply(seq_along(b), bound, -1), high = sapply(seq_along(b), bound, 1),
    ratio = sapply(seq_along(b), fall, 0),
    robust = errors(V %*% crossprod(scores, w * scores) %*% V),
    clustered = errors(V %*% crossprod(sums) %*% V * 11 / 10),
    survey = list(estimate = s, std_error = errors(bread %*% crossprod(survey * jacobian(row, s)) %*% bread)),
    hypothesis = list(estimate = c(L %*% b), std_error = errors(L %*% V %*% t(L)), statistic = c(t(gap) %*% solve(L %*% V %*% t(L), gap)))
  )
}
figures <- list(brute = sapply(names(rows), by_brute_force, simplify = FALSE))

binary <- glm(low ~ age + smoke * race, binomial, births, control = tight)
poisson_fit <- glm(breaks ~ wool * tension, poisson, breaks, control = tight)
multi <- function(f) multinom(f, people, trace = FALSE, reltol = 1e-14, maxit = 1000)
nominal <- multinom(Sat ~ Type + Infl * Cont, people, trace = FALSE, reltol = 1e-14, maxit = 1000)
ordered_fit <- polr(Sat ~ Type + Infl * Cont, people, Hess = TRUE, control = list(reltol = 1e-14))
linear <- lm(bwt ~ age + smoke * race, births)
quasi_fit <- update(poisson_fit, family = quasipoisson)
nb <- function(f) glm.nb(f, days, control = glm.control(1e-12, 200))
zip <- function(f) zeroinfl(f, papers, reltol = 1e-14)
inflated <- zip(art ~ fem + ment | ment)
by_refits <- function(fit) {
  additive <- fit(Sat ~ Type + Infl + Cont); whole <- fit(Sat ~ Type + Infl * Cont)
  c(lr(fit(Sat ~ Infl * Cont), whole), lr(fit(Sat ~ Type + Cont), additive), lr(fit(Sat ~ Type + Infl), additive), lr(additive, whole))
}
figures$anova <- list(
  binary = columns(Anova(binary), 1, 2), poisson = columns(Anova(poisson_fit), 1, 2),
  multinomial = list(statistic = by_refits(multi), df = c(6, 4, 2, 4)),
  ordinal = list(statistic = by_refits(function(f) clm(f, data = people)), df = Anova(ordered_fit)$Df),
  negbin = list(statistic = c(lr(nb(Days ~ Age), nb(Days ~ Eth + Age)), lr(nb(Days ~ Eth), nb(Days ~ Eth + Age))), df = c(1, 3)),
  inflated = list(statistic = c(lr(zip(art ~ ment | ment), inflated), lr(zip(art ~ fem | 1), inflated)), df = c(1, 2)),
  zero_part = lr(zip(art ~ fem + ment | 1), inflated),
  linear = columns(Anova(linear)[1:4, ], "F value", "Df"),
  quasi = c(columns(Anova(quasi_fit, test = "F")[1:3, ], "F value", "Df"), list(p_value = Anova(quasi_fit, test = "F")[1:3, 4]))
)
figures$wald <- list(
  binary = columns(Anova(binary, test = "Wald"), 2, 1), poisson = columns(Anova(poisson_fit, test = "Wald"), 2, 1),
  robust = columns(Anova(poisson_fit, test = "Wald", vcov. = sandwich), 2, 1)
)
type_two <- function(b, V, own, higher) {
  wald <- function(k) if (length(k)) c(b[k] %*% solve(V[k, k], b[k])) else 0
  mapply(function(o, h) wald(c(o, h)) - wald(h), own, higher)
}
own <- list(1:3, 4:5, 6, 7:8); higher <- list(NULL, 7:8, 7:8, NULL); twice <- function(k) c(k + 1, k + 10)
figures$wald$ordinal <- list(statistic = type_two(coef(ordered_fit), vcov(ordered_fit), own, higher), df = c(3, 2, 1, 2))
figures$wald$multinomial <- list(statistic = type_two(c(t(coef(nominal))), vcov(nominal), lapply(own, twice), lapply(higher, twice)), df = c(6, 4, 2, 4))

cancer$id <- seq_len(nrow(cancer)) %% 11; breaks$id <- 1:54 %% 11; births$id <- 1:189 %% 11
grouped <- glm(cbind(ncases, ncontrols) ~ alcgp, binomial, cancer, control = tight)
sandwiches <- function(fit, id) list(robust = errors(sandwich(fit)), clustered = errors(vcovCL(fit, id, type = "HC0")))
cells <- reshape(homes, direction = "wide", idvar = c("Infl", "Type", "Cont"), timevar = "Sat")
quasi_of <- function(fit, order) {
  observed <- as.matrix(cells[4:6]); expected <- fitted(fit) * rowSums(observed)
  dispersion <- sum((observed - expected)^2 / expected) / df.residual(fit)
  list(dispersion = dispersion, std_error = errors(vcov(fit))[order] * sqrt(dispersion))
}
wide <- cbind(Freq.Low, Freq.Medium, Freq.High) ~ Infl + Cont
figures$sandwich <- list(
  grouped = sandwiches(grouped, cancer$id), poisson = sandwiches(poisson_fit, breaks$id), linear = sandwiches(linear, births$id)
)
quasi_glm <- function(fit) list(dispersion = summary(fit)$dispersion, std_error = errors(vcov(fit)), p_value = unname(coef(summary(fit))[, 4]))
figures$quasi <- list(
  poisson = quasi_glm(quasi_fit), grouped = quasi_glm(update(grouped, family = quasibinomial)),
  multinomial = quasi_of(vglm(wide, multinomial(refLevel = 1), cells, epsilon = 1e-13), c(1, 3, 5, 7, 2, 4, 6, 8)),
  ordinal = quasi_of(vglm(wide, acat(parallel = TRUE), cells, epsilon = 1e-13), c(3:5, 1:2)),
  by_deviance = errors(vcov(poisson_fit)) * sqrt(deviance(poisson_fit) / df.residual(poisson_fit)),
  profile = unname(suppressMessages(confint(quasi_fit, level = 2 * pnorm(qt(0.975, 48)) - 1))),
  compared = anova(update(quasi_fit, . ~ wool), quasi_fit, test = "F")[2, c("F", "Pr(>F)")] |> unlist() |> unname()
)
figures$linear_intervals <- unname(confint(linear))

larger <- glm(low ~ lwt + age + smoke * race + ht + ui + ptl + ftv, binomial, births)
chosen <- function(fit, k = 2) attr(terms(step(fit, direction = "both", trace = 0, k = k)), "term.labels")
figures$select <- list(
  binary = chosen(larger), binary_bic = chosen(larger, log(189)),
  ordinal = chosen(clm(Sat ~ (Type + Infl + Cont)^2, data = people)),
  poisson = chosen(glm(art ~ fem * mar + kid5 + phd + ment, poisson, papers)),
  multinomial = sapply(list(Sat ~ 1, Sat ~ Infl, Sat ~ Cont, Sat ~ Infl + Cont, Sat ~ Infl * Cont), function(f) AIC(multi(f)))
)

values <- clm(poverty ~ religion + degree + country + age + gender, data = WVS)
brant <- poTest(polr(poverty ~ religion + degree + country + age + gender, WVS))
# car's overall χ² (261.218) is what results if the block between the two cuts is not transposed below the
# diagonal. That matrix is not symmetric, and so no covariance. This is Brant's formula with the block transposed.
X <- design(~ religion + degree + country + age + gender, WVS)
splits <- lapply(1:2, function(j) glm.fit(X, as.integer(WVS$poverty) > j, family = binomial(), control = tight))
gram <- function(j, k) crossprod(X, fitted(splits[[k]]) * (1 - fitted(splits[[j]])) * X)
between <- solve(gram(1, 1), gram(1, 2)) %*% solve(gram(2, 2))
change <- (coef(splits[[1]]) - coef(splits[[2]]))[-1]
wald <- function(below) c(change %*% solve((solve(gram(1, 1)) + solve(gram(2, 2)) - between - below)[-1, -1], change))
stopifnot(abs(wald(between) - brant$chisq) < 1e-3)
parallel_fit <- function(family) vglm(wide, family, cells, epsilon = 1e-13)
figures$parallel <- list(
  brant = wald(t(between)), brant_by_column = unname(brant$chisq.p),
  ratio = c(lr(values, clm(poverty ~ 1, nominal = ~ religion + degree + country + age + gender, data = WVS)), nominal_test(values)$LRT[-1]),
  cuts = c(sapply(1:2, function(j) unname(coef(glm(as.integer(poverty) > j ~ religion + degree + country + age + gender, binomial, WVS))[-1]))),
  adjacent = deviance(parallel_fit(acat(parallel = TRUE))) - deviance(parallel_fit(acat())),
  continuation = deviance(parallel_fit(sratio(parallel = TRUE))) - deviance(parallel_fit(sratio()))
)

plain <- glm(art ~ fem + ment, poisson, papers, control = tight); spread <- glm.nb(art ~ fem + ment, papers, control = glm.control(1e-12, 200))
mu <- fitted(plain); slope <- -colSums(exp(-mu) * mu * model.matrix(plain))
figures$counts <- list(
  pearson = sum(residuals(plain, "pearson")^2), grouped_pearson = sum(residuals(grouped, "pearson")^2),
  score = sum(((papers$art - mu)^2 - papers$art + hatvalues(plain) * mu) / mu) / sqrt(2 * nrow(papers)),
  negbin = lr(plain, spread), inflated = lr(plain, zip(art ~ fem + ment | 1)),
  hurdles = lr(hurdle(art ~ fem + ment | ment, papers, reltol = 1e-14), hurdle(art ~ fem + ment | ment, papers, dist = "negbin", reltol = 1e-14)),
  expected_zeros = sum(exp(-mu)), negbin_zeros = sum(dnbinom(0, spread$theta, mu = fitted(spread))),
  zeros_z = (sum(papers$art == 0) - sum(exp(-mu))) / sqrt(sum(exp(-mu) * (1 - exp(-mu))) - c(slope %*% vcov(plain) %*% slope))
)
write_json(figures, "tests_from_r.json", digits = I(9), auto_unbox = TRUE)
