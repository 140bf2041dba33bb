//! `.litertlm` files as an auditor meets them: read, compared, held against libraries, brought, and chosen for devices.

mod fixture;
mod loading;
mod reading;
mod releasing;
