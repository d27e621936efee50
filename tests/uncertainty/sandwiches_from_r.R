# Writes sandwiches_from_r.json. Run it in this folder, with sandwich, clubSandwich, MASS and jsonlite.
library(sandwich)
library(clubSandwich)
exact <- glm.control(epsilon = 1e-14, maxit = 100)
errors <- function(covariance) unname(sqrt(diag(as.matrix(covariance))))
out <- list()

births <- MASS::birthwt
births$id <- seq_len(nrow(births)) %% 11
births$ward <- seq_len(nrow(births)) %% 7
models <- list(
  linear = lm(bwt ~ age + smoke + factor(race), births),
  logit = glm(low ~ age + smoke + factor(race), binomial, births, control = exact),
  probit = glm(low ~ age + smoke + factor(race), binomial("probit"), births, control = exact),
  poisson = glm(ftv ~ age + smoke + factor(race), poisson, births, control = exact)
)
for (name in names(models)) {
  model <- models[[name]]
  out$kinds[[name]] <- list(
    HC2 = errors(vcovHC(model, "HC2")),
    HC3 = errors(vcovHC(model, "HC3")),
    CR3 = errors(vcovCR(model, births$id, "CR3"))
  )
}
out$two_way <- errors(vcovCL(models$logit, ~ id + ward, type = "HC0", multi0 = FALSE, fix = FALSE))
out$combined <- errors(vcovCL(models$logit, interaction(births$id, births$ward), type = "HC0"))

# The standard errors, their degrees of freedom, one combination, and a joint test.
reduced <- function(model, cluster, combination, tested) {
  covariance <- vcovCR(model, cluster, "CR2")
  table <- coef_test(model, covariance)
  single <- linear_contrast(model, covariance, matrix(combination, 1))
  joint <- Wald_test(model, constrain_zero(tested, coef(model)), covariance, test = "HTZ")
  list(
    std_error = table$SE, df = table$df_Satt, p_value = table$p_Satt,
    combination = c(single$CI_L, single$CI_U), joint = c(joint$Fstat, joint$df_denom, joint$p_val)
  )
}
chicks <- as.data.frame(ChickWeight)
out$chicks <- reduced(lm(weight ~ Time + Diet, chicks), chicks$Chick, c(1, 10, 0, 1, 0), 3:5)
out$rows <- reduced(models$linear, seq_len(nrow(births)), c(1, 30, 1, 0, 1), 4:5)
# An effect for each chick: more coefficients than a saved model keeps moments for.
chicks$bird <- factor(as.integer(as.character(chicks$Chick)))
within <- lm(weight ~ Time + I(Time^2) + I(Time^3) + bird, chicks)
out$within <- reduced(within, chicks$bird, c(0, 1, 20, rep(0, 50)), 3:4)
jsonlite::write_json(out, "sandwiches_from_r.json", digits = 11, auto_unbox = TRUE)
