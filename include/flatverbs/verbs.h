#ifndef FLATVERBS_VERBS_H
#define FLATVERBS_VERBS_H

#endif
