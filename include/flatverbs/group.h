#ifndef FLATVERBS_GROUP_H
#define FLATVERBS_GROUP_H

#endif
