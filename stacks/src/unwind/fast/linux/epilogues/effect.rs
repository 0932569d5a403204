//! What an instruction does to the flow of control and to the stack, on any processor.

/// The two registers that rules count from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pointer {
    Stack,
    Frame,
}

/// The registers whose saved words a rule must find.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Saved {
    FramePointer,
    /// The link register, which holds the return address.
    Link,
}

/// A store or a load of up to two words side by side on the stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Transfer {
    pub(super) is_load: bool,
    /// The register of each word, if it is one that matters.
    pub(super) registers: [Option<Saved>; 2],
    /// The distance of the first word from the stack pointer.
    pub(super) offset: i32,
    /// The bytes that are then added to the stack pointer.
    pub(super) moves_sp: i32,
}

impl Transfer {
    pub(super) fn pop(register: Option<Saved>) -> Self {
        Self { is_load: true, registers: [register, None], offset: 0, moves_sp: 8 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(dead_code, reason = "each processor has only some of the effects")]
pub(super) enum Effect {
    None,
    /// The instruction may be padding between two functions.
    Padding,
    Transfer(Transfer),
    /// The stack pointer becomes the frame pointer, which is then popped.
    Leave,
    /// The stack pointer becomes a pointer plus so many bytes.
    SetSp(Pointer, i32),
    /// The stack pointer gets a value that the code alone does not tell.
    ChangeSp,
    /// The frame pointer becomes the stack pointer plus so many bytes.
    SetFp(i32),
    /// The register with this number gets the size of a large frame, if it gets a plain constant.
    SetSize(u32, Option<i32>),
    /// The stack pointer moves by the register with this number, times this sign.
    MoveSpBySize(u32, i32),
    /// These three have the distance from the next instruction, unless they are indirect.
    Call(Option<i32>),
    Jump(Option<i32>),
    Branch(i32),
    Return,
    /// The thread gets no further.
    Halt,
}
