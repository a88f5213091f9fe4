//! Refuses a build whose ordinary code may use AVX.
//!
//! The interrupt stubs save only the SSE registers, so a handler that the compiler had given AVX
//! instructions would clear the upper halves of the interrupted code's. Single functions outside the
//! handlers may still enable AVX with `#[target_feature]`.

#[cfg(target_feature = "avx")]
compile_error!(
    "the image's interrupt handlers do not save AVX registers: build it without \
     `-C target-cpu` and `-C target-feature`"
);
