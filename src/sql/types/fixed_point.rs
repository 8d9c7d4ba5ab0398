//! Logarithms and exponentials to any precision, in binary fixed point.

use num_bigint::BigInt;

use super::Context;
use super::numeric::{Decimal, Rounding, divide, power_of_ten};
use crate::error::Result;

/// Covers the rounding of every step, and what argument reduction makes of it.
const GUARD_BITS: usize = 96;

/// Arithmetic on integers that stand for themselves divided by 2^`bits`.
#[derive(Clone, Copy)]
pub struct FixedPoint<'a> {
    bits: usize,
    /// How often an argument is halved, or has its root taken, so that its series ends soon.
    reductions: usize,
    cx: &'a dyn Context,
}

impl<'a> FixedPoint<'a> {
    /// For logarithms that are right to `digits` decimal places, and exponentials that are right
    /// to as many significant digits.
    pub fn with_digits(digits: i32, cx: &'a dyn Context) -> Self {
        let bits = digits.max(0) as usize * 10 / 3;
        let reductions = bits.isqrt() / 4 + 2;
        Self { bits: bits + reductions + GUARD_BITS, reductions, cx }
    }

    pub fn encode(self, n: &Decimal) -> BigInt {
        (&n.coefficient << self.bits) / power_of_ten(n.scale)
    }

    pub fn to_decimal(self, x: &BigInt, scale: i32) -> Decimal {
        Decimal::new(divide(&(x * power_of_ten(scale)), &self.one(), Rounding::Nearest), scale)
    }

    fn one(self) -> BigInt {
        BigInt::from(1) << self.bits
    }

    fn multiply(self, a: &BigInt, b: &BigInt) -> Result<BigInt> {
        self.cx.check_interrupts()?;
        let product = a * b;
        // A plain shift would round down, and a negative term of a series would never reach zero.
        Ok(BigInt::from_biguint(product.sign(), product.magnitude() >> self.bits))
    }

    /// The natural logarithm of a positive number.
    pub fn ln(self, n: &Decimal) -> Result<BigInt> {
        // n = mantissa × 2^exponent, with the mantissa between a half and two.
        let divisor = power_of_ten(n.scale);
        let (up, down) = (divisor.bits(), n.coefficient.bits());
        let mantissa = (&n.coefficient << (self.bits as u64 + up)) / (divisor << down);
        let ln_mantissa = self.ln_near_one(mantissa)?;
        Ok(match down as i64 - up as i64 {
            0 => ln_mantissa,
            exponent => ln_mantissa + self.ln_near_one(self.one() << 1)? * exponent,
        })
    }

    /// ln x = 2 (z + z³/3 + z⁵/5 + …), where z = (x − 1) / (x + 1).
    fn ln_near_one(self, mut x: BigInt) -> Result<BigInt> {
        for _ in 0..self.reductions {
            self.cx.check_interrupts()?;
            x = (x << self.bits).sqrt();
        }
        let z = ((&x - self.one()) << self.bits) / (x + self.one());
        let z_squared = self.multiply(&z, &z)?;
        let (mut sum, mut power, mut divisor) = (BigInt::ZERO, z, 1u32);
        while power != BigInt::ZERO {
            sum += &power / divisor;
            power = self.multiply(&power, &z_squared)?;
            divisor += 2;
        }
        Ok(sum << (self.reductions + 1))
    }

    /// e^x = (1 + y + y²/2! + …)^(2^k), where y = x / 2^k. The magnitude of x is below 2^13.
    pub fn exp(self, x: &BigInt) -> Result<BigInt> {
        let halvings = self.reductions + 13;
        let y = x >> halvings;
        let (mut sum, mut term, mut divisor) = (BigInt::ZERO, self.one(), 1u32);
        while term != BigInt::ZERO {
            sum += &term;
            term = self.multiply(&term, &y)? / divisor;
            divisor += 1;
        }
        (0..halvings).try_fold(sum, |power, _| self.multiply(&power, &power))
    }
}
