# A small program with one of each way to call. A label such as `main.parse` is the return address of
# main's call to parse.

.macro function name
    .p2align 4
    .type \name, @function
\name:
    .cfi_startproc
.endm

.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

.macro prologue
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
.endm

.macro epilogue
    pop %rbp
    .cfi_def_cfa %rsp, 8
.endm

    .text
    .type emit.cold, @function
emit.cold:
    .cfi_startproc
    .cfi_def_cfa %rbp, 16
    inc %eax
    jmp emit_resume
end emit.cold

function start
    .cfi_undefined %rip
    call main
start.main:
    ud2
end start

function main
    prologue
1:  call parse
main.parse:
    call descend
main.descend:
    call through_pointer
main.through_pointer:
    call through_thunk
main.through_thunk:
main_calls_first:
    call first
main.first:
    call second
main.second:
    jmp 1b
end main

function parse
    prologue
parse_call:
    call next_token
parse.next_token:
    call emit
parse.emit:
    call exported@PLT
parse.exported:
    epilogue
parse_jump:
    jmp finish
end parse

function next_token
    inc %eax
next_token_ret:
    ret
end next_token

function emit
    prologue
emit_body:
    test %eax, %eax
    js emit.cold
emit_resume:
    epilogue
    ret
end emit

    .globl exported
function exported
    inc %eax
exported_ret:
    ret
end exported

function finish
    inc %eax
    ret
end finish

function descend
    prologue
descend_body:
    dec %edi
    jz 1f
    call descend
descend.descend:
    inc %eax
1:  epilogue
descend_ret:
    ret
end descend

function through_pointer
    prologue
    call *%rax
through_pointer.handler:
    epilogue
    ret
end through_pointer

function handler
    inc %eax
handler_ret:
    ret
end handler

function through_thunk
    prologue
    call thunk
through_thunk.handler:
    epilogue
    ret
end through_thunk

function thunk
    call 1f
0:  pause
    jmp 0b
1:  .cfi_def_cfa_offset 16
    mov %rax, (%rsp)
thunk_ret:
    ret
end thunk

# Two callers with frames of one size, which only the hardware can tell apart once both are over.
.irp name, first, second
function \name
    prologue
\name\()_call:
    call shared
\name\().shared:
    epilogue
\name\()_ret:
    ret
end \name
.endr

function shared
    inc %eax
shared_ret:
    ret
end shared

function stray
    inc %eax
0:  jmp 0b
end stray

# Code without frame pointers, which leaves the register alone.
function plain_outer
    sub $8, %rsp
    .cfi_def_cfa_offset 16
    call *%rax
plain_outer.callback:
    add $8, %rsp
    .cfi_def_cfa_offset 8
    ret
end plain_outer

function calls_plain
    prologue
    call plain_outer
calls_plain.plain_outer:
    epilogue
    ret
end calls_plain

function runs_plain
    prologue
    call calls_plain
runs_plain.calls_plain:
    epilogue
    ret
end runs_plain

# Two targets of a pointer that call one long loop.
function long_loop
0:  dec %edi
long_loop_body:
    jnz 0b
    ret
end long_loop

.irp name, thick, thin
function \name
    prologue
\name\()_call:
    call long_loop
\name\().long_loop:
    epilogue
    ret
end \name
.endr

# As the C library's start routines are.
function launch
    call *%rax
launch.main:
    ud2
end launch

# Assembly with labels in the symbol table, and neither a size nor unwind rows.
    .globl labelled
labelled:
    inc %eax
labelled_loop:
    dec %edi
    jnz labelled_loop
labelled_done:
    ret

    .globl dies
dies:
    sub $8, %rsp
    call stray
after_dies:
    inc %eax
after_dies_ret:
    ret

# The frame pointer is set, and what lies above the saved one is no return address.
function odd_frame
    push %rbx
    .cfi_def_cfa_offset 16
    push %rbp
    .cfi_def_cfa_offset 24
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
odd_frame_body:
    jmp odd_frame_body
end odd_frame

# As Go's code is: frame pointers, and no unwind rows.
    .type bare_caller, @function
bare_caller:
    push %rbp
    mov %rsp, %rbp
    call bare_leaf
bare_caller.bare_leaf:
    pop %rbp
    ret
    .size bare_caller, . - bare_caller

    .type bare_leaf, @function
# No rule can be read from its code either.
bare_leaf:
    inc %eax
    xor %edx, %edx
    add %rdx, %rsp
    ret
    .size bare_leaf, . - bare_leaf

function calls_bare
    prologue
    call bare_caller
calls_bare.bare_caller:
    epilogue
    ret
end calls_bare

# What the C runtime links into a module. Neither keeps a frame pointer.
    .text
function csu_init
    push %rbx
    .cfi_def_cfa_offset 16
    call init
    pop %rbx
    .cfi_def_cfa_offset 8
    ret
end csu_init

    .section .init, "ax"
function init
    sub $8, %rsp
    .cfi_def_cfa_offset 16
    call *%rax
    add $8, %rsp
    .cfi_def_cfa_offset 8
    ret
end init
