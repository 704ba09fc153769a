//! The promises of [`Backend`](super::Backend), as tests that every backend passes.
//!
//! A cloud implements [`Fixture`] and [`SimulatedFixture`], and calls `contract_tests!(ItsFixture)`
//! in a test module.

pub mod failures;
mod minimal;
pub mod orders;
pub mod reads;
mod rig;

pub use rig::*;

macro_rules! contract_tests {
    ($fixture:ty) => {
        $crate::backend::contract::contract_tests!(@each $fixture, reads:
            every_member_gets_an_offer,
            an_error_of_one_group_stays_in_its_offers,
            only_our_machines_are_visible,
            a_delete_between_pages_hides_no_machine,
            changes_by_others_are_noticed_cheaply,
            reads_change_nothing,
            tidying_nothing_costs_nothing,
        );
        $crate::backend::contract::contract_tests!(@each $fixture, orders:
            a_machine_is_created_labelled_and_deleted,
            repeats_are_harmless,
            a_renamed_group_keeps_its_machines,
            a_lost_reply_makes_one_machine,
            a_foreign_machine_of_the_same_name_is_not_taken,
            a_new_backend_goes_on_from_any_moment,
            stopped_machines_stay_stopped,
            a_vanished_machine_is_gone,
            a_machine_that_is_no_longer_ours_is_not_deleted,
            a_protected_machine_stays,
            a_delete_asks_its_fence_last,
        );
        $crate::backend::contract::contract_tests!(@each $fixture, failures:
            a_bad_reply_is_never_absence,
            a_bad_reply_to_a_create_is_no_refusal,
            a_lost_reply_to_a_delete_is_repeated,
            any_one_call_may_fail,
            a_stock_out_is_named,
            a_quota_is_named_with_its_limit,
            bad_credentials_are_denied,
            no_error_shows_a_secret,
        );
    };
    (@each $fixture:ty, $module:ident: $($test:ident,)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $test() {
            $crate::backend::contract::$module::$test::<$fixture>().await;
        }
    )*};
}

pub(crate) use contract_tests;
