# Writes INPUT.c, which holds the bytes of INPUT as the array SYMBOL.
file(READ ${INPUT} hex HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${hex}")
file(WRITE ${INPUT}.c "_Alignas(16) const unsigned char ${SYMBOL}[] = {${bytes}};\n")
