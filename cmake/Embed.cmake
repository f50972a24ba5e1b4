# Writes INPUT.c, which holds the bytes of INPUT as the array SYMBOL. The assembler reads them, since a
# compiler takes seconds over an initialiser of that size.
file(WRITE ${INPUT}.c "__asm__(\".pushsection .rodata; .balign 16; .globl ${SYMBOL}; .hidden ${SYMBOL}; \"
        \"${SYMBOL}: .incbin \\\"${INPUT}\\\"; .popsection\");\n")
