//! The messages of pprof's `profile.proto`. Strings are indices into the profile's table.

use super::protobuf::{Message, messages};

messages! {
    Profile {
        sample_types: Vec<ValueType> = 1,
        samples: Vec<Sample> = 2,
        mappings: Vec<Mapping> = 3,
        locations: Vec<Location> = 4,
        functions: Vec<Function> = 5,
        strings: Vec<String> = 6,
        time_nanos: u64 = 9,
        duration_nanos: u64 = 10,
        period_type: Option<ValueType> = 11,
        period: u64 = 12,
        comments: Vec<u64> = 13,
        default_sample_type: u64 = 14,
    }
    ValueType {
        name: u64 = 1,
        unit: u64 = 2,
    }
    Sample {
        locations: Vec<u64> = 1,
        values: Vec<u64> = 2,
        labels: Vec<Label> = 3,
    }
    Label {
        key: u64 = 1,
        text: u64 = 2,
    }
    Mapping {
        id: u64 = 1,
        start: u64 = 2,
        limit: u64 = 3,
        file_offset: u64 = 4,
        path: u64 = 5,
        build_id: u64 = 6,
        has_functions: bool = 7,
    }
    Location {
        id: u64 = 1,
        mapping: u64 = 2,
        address: u64 = 3,
        lines: Vec<Line> = 4,
    }
    Line {
        function: u64 = 1,
        line: u64 = 2,
        column: u64 = 3,
    }
    Function {
        id: u64 = 1,
        name: u64 = 2,
        file: u64 = 4,
    }
}
