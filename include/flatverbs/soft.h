#ifndef FLATVERBS_SOFT_H
#define FLATVERBS_SOFT_H

#endif
