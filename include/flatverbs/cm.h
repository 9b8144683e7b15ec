#ifndef FLATVERBS_CM_H
#define FLATVERBS_CM_H

#endif
