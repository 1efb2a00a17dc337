package jsonvalue

import "testing"

func TestDecimal(t *testing.T) {
	for written, want := range map[string]string{
		"7": "7", "7.0": "7", "70e-1": "7", "0.7E+1": "7", "700": "700", "7e2": "700", "-7.50": "-7.5", "-0.0": "0", "0e9": "0",
		"0.070": "0.07", "7e-1": "0.7", "-7e-3": "-0.007", "9007199254740993.0": "9007199254740993", "1.2345678E7": "12345678",
		"1e11": "1e11", "1e-12": "1e-12", "1e99999999999999999999": "1e99999999999999999999",
	} {
		doc, err := Parse([]byte(written))
		if err != nil {
			t.Fatal(err)
		}
		if got := doc.Root().Decimal(10); got != want {
			t.Errorf("%s is %s, want %s", written, got, want)
		}
		doc.Release()
	}
}
