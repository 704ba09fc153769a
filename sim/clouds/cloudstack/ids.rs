//! Converts between UUIDs and serial numbers. A UUID is computed from an object's kind and serial
//! number, so the simulator needs no table of the ids that it has given out.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Account,
    Address,
    AffinityGroup,
    Cluster,
    DiskOffering,
    InstanceGroup,
    Job,
    KeyPair,
    Network,
    Nic,
    Offering,
    Project,
    Rule,
    SecurityGroup,
    Template,
    Vm,
    Volume,
    Vpc,
    Zone,
}

/// These two are inverses modulo 2^32. Multiplying by the first scatters serial numbers, and
/// multiplying by the second recovers them.
const SCATTER: u32 = 0x9e37_79b9;
const GATHER: u32 = 0x144c_bc89;

impl Kind {
    pub fn uuid(self, serial: usize) -> String {
        let head = (serial as u32 ^ self.salt()).wrapping_mul(SCATTER);
        let tail = (u64::from(head) << 8 | self as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);

        format!(
            "{head:08x}-{:04x}-4{:03x}-8{:03x}-{:012x}",
            tail >> 48,
            tail >> 36 & 0xfff,
            tail >> 24 & 0xfff,
            (tail ^ tail >> 29) & 0xffff_ffff_ffff
        )
    }

    /// The serial number in `uuid`, if that is the UUID of an object of this kind.
    pub fn serial(self, uuid: &str) -> Option<usize> {
        let head = u32::from_str_radix(uuid.get(..8)?, 16).ok()?;
        let serial = (head.wrapping_mul(GATHER) ^ self.salt()) as usize;
        (self.uuid(serial) == uuid).then_some(serial)
    }

    fn salt(self) -> u32 {
        (self as u32 + 1) << 27
    }
}
