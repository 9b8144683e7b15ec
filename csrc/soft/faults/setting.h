/* The process's faults, which outlive its use of the device. Guarded by fvi_soft_pin(). */
#ifndef FVI_SOFT_FAULTS_SETTING_H
#define FVI_SOFT_FAULTS_SETTING_H

#include <flatverbs/soft.h>

/* Checks the caller's faults, and gives them in `chosen`. Returns 0, or fails with -EINVAL. */
int fvi_soft_choose_faults(const fv_soft_faults *faults, fv_soft_faults *chosen);

/* Those last chosen, else those of the environment. Returns 0, or EINVAL for bad ones there. */
int fvi_soft_load_faults(fv_soft_faults *faults);

#endif
