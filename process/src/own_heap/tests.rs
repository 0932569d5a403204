use std::sync::atomic::AtomicUsize;

use super::regions::REGION;
use super::*;

#[test]
fn blocks_are_ours_aligned_zeroed_and_apart() {
    let sizes =
        [1, 16, 17, 33, 49, 81, 5000, REGION / 3, REGION / 2, REGION / 2 + 1, 3 * REGION + 5];
    let layouts = sizes.iter().flat_map(|&size| {
        [1, 32, 64, 4096, 2 * REGION].map(|align| Layout::from_size_align(size, align).unwrap())
    });
    let layouts: Vec<_> = layouts.cycle().take(220).collect();
    // The second round uses the freed blocks again, and the third follows a trim.
    for round in 0..3 {
        let zeros = |&layout| (allocate(layout, Contents::Zeros), layout);
        let blocks: Vec<_> = layouts.iter().map(zeros).collect();
        for &(block, layout) in &blocks {
            assert!(owns(block) && block.addr().is_multiple_of(layout.align()));
            // SAFETY: The block has this size.
            let bytes = unsafe { std::slice::from_raw_parts_mut(block, layout.size()) };
            assert!(bytes == vec![0; layout.size()]);
            bytes.fill(0xff);
        }
        // SAFETY: Each is freed once, with its layout.
        blocks.into_iter().for_each(|(block, layout)| unsafe { free(block, layout) });
        if round == 1 {
            trim();
        }
    }
}

#[test]
fn each_class_has_one_size_that_holds_its_layouts() {
    let mut size_of_class = std::collections::HashMap::new();
    for size in 1..=REGION / 2 {
        let (class, taken) = SizeClass::of(Layout::from_size_align(size, 8).unwrap()).unwrap();
        assert!(size <= taken && taken <= size + size / 4 + 16, "{size} in {taken}");
        assert_eq!(*size_of_class.entry(ptr::from_ref(class)).or_insert(taken), taken);
    }
}

#[test]
fn a_trim_unmaps_just_the_regions_that_are_wholly_free() {
    // No other test has blocks of this class.
    let layout = Layout::new::<[u8; 14_000]>();
    let blocks: Vec<_> = (0..100).map(|_| allocate(layout, Contents::Any)).collect();
    let kept = blocks[50];
    // SAFETY: The kept block has this size, and each other is freed once, with its layout.
    unsafe {
        kept.write_bytes(7, layout.size());
        blocks.iter().filter(|&&block| block != kept).for_each(|&block| free(block, layout));
        trim();
        assert_eq!(kept.cast::<[u8; 14_000]>().read(), [7; 14_000]);
    }
    for block in blocks {
        let is_beside_kept = block.addr() / REGION == kept.addr() / REGION;
        assert!(owns(block) == is_beside_kept || !cfg!(target_os = "linux"));
    }
    assert!(mappings().iter().any(|mapping| mapping.contains(&kept.addr())));
}

#[test]
fn a_holder_keeps_its_lock_when_the_work_at_exit_is_given_up() {
    let (class, has_entered) = (SizeClass::new(), AtomicUsize::new(0));
    std::thread::scope(|threads| {
        class.with(|_| {
            crate::Generation::end_current();
            threads.spawn(|| class.with(|_| has_entered.store(1, Relaxed)));
            std::thread::sleep(std::time::Duration::from_millis(50));
            assert_eq!(has_entered.load(Relaxed), 0);
        });
    });
    assert_eq!(has_entered.load(Relaxed), 1);
}

#[test]
fn other_blocks_are_not_ours() {
    assert!(owns(allocate(Layout::new::<u64>(), Contents::Any)));
    for size in [1, 1000, 10 * REGION] {
        assert!(!owns(vec![0u8; size].as_mut_ptr()));
    }
}
