//! The agent runs on the program's own threads, in signal handlers and in the middle of the C library. So it uses no
//! library, no thread-local variable, no descriptor, no lock and no vector register, and little stack.

mod counting;
mod entries;
mod exec;
mod frame;
mod handlers;
mod hooks;
mod interpreter;
mod letter;
mod process;
mod sampling;
mod signal_stack;
mod signals;
mod system;
mod timers;

/// Linking fails if any code can panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn the_agent_must_not_panic() -> !;
    }
    the_agent_must_not_panic()
}
