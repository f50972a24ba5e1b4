/* Numbers and units, as ncu and spreadsheets write them in any locale. */
#ifndef WARPWAY_CLI_ADVISE_NUMBER_H
#define WARPWAY_CLI_ADVISE_NUMBER_H

#include <stdbool.h>

typedef enum quantity {
    WHOLE,
    RATIO,
    PERCENT,
    SECONDS,
    BYTES,
    BYTES_A_SECOND,
    HERTZ
} quantity;

/* Bits, so that those of a file can be gathered. */
enum {
    MARK_POINT = 1,
    MARK_COMMA = 2
};

typedef struct numeral {
    double value;  /* NAN for "n/a" and the like */
    unsigned mark; /* the decimal mark that its spelling proves, or 0 */
    /* In 1,234 or 1.234: that mark. The value is 1234, or a thousandth of it if it is decimal. */
    unsigned doubt;
} numeral;

bool numeral_parse(numeral *result, const char *text);

/* What takes a value in `unit` to the quantity's own; 0 if it is not a unit of that. */
double unit_factor(const char *unit, quantity wanted);

typedef struct figure {
    char text[40];
} figure;

/* "12.3 us", "85%", "1,024". */
figure figure_of(double value, quantity kind);

#endif
