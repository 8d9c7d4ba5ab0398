/* conda-forge's PostgreSQL 18 includes this header, which glibc has merged into locale.h. */
#include <locale.h>
