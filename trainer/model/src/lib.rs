//! A Llama-family decoder with an explicit backward pass.
