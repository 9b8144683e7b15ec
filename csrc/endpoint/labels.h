/* Endpoints written as labels and values: other tools' output, reprs, and JSON's members. */
#ifndef FVI_ENDPOINT_LABELS_H
#define FVI_ENDPOINT_LABELS_H

#include <stdbool.h>

#include <flatverbs/endpoint.h>

/* Reads text from fvi_paste_clean(). If `known`, the text has given `endpoint` in another form
 * already, and the labels only have to agree with it. The result's ranges are not checked. */
int fvi_labels_read(const char *text, bool known, fv_endpoint *endpoint);

#endif
