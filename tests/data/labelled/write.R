# Writes the files in this folder with haven. Of the first 20 rows 5 are dead, and of the last 20, 15.
library(haven)
late <- rep(c(FALSE, TRUE), each = 20)
trial <- data.frame(
  dead = labelled(rep(c(1, 0, 1, 0), c(5, 15, 15, 5)), c(Alive = 0, Dead = 1), label = "Died in hospital"),
  sex = labelled(1 + late, c("Männlich" = 1, "Weiblich" = 2), label = "Sex at birth"),
  town = ifelse(late, "Ålesund", "Orléans café"),
  day = as.Date("2019-12-31") + late,
  moment = as.POSIXct("2019-12-31 23:30:00", tz = "UTC") + 3600 * late,
  stay = hms::hms(hours = 12 + 24 * late)
)
write_sav(trial, "trial.sav")
write_xpt(trial, "trial.xpt")
write_dta(trial, "trial.dta")
write_dta(trial, "trial13.dta", version = 13)
