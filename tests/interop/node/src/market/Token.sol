// SPDX-License-Identifier: Apache-2.0
pragma solidity ^0.8.30;

/// The least of ERC-20 and EIP-3009 that x402 needs. Anyone can mint, so it is for tests only.
/// It has no constructor, so that its code can be put at any address.
contract Token {
    mapping(address account => uint256 units) public balanceOf;
    mapping(address authorizer => mapping(bytes32 nonce => bool spent)) public authorizationState;

    event Transfer(address indexed from, address indexed to, uint256 value);
    event AuthorizationUsed(address indexed authorizer, bytes32 indexed nonce);
    event AuthorizationCanceled(address indexed authorizer, bytes32 indexed nonce);

    error OutsideValidity();
    error NonceSpent();
    error WrongSigner();

    function name() public pure returns (string memory) {
        return "USDC";
    }

    function version() public pure returns (string memory) {
        return "2";
    }

    function mint(address to, uint256 value) external {
        balanceOf[to] += value;
        emit Transfer(address(0), to, value);
    }

    function transfer(address to, uint256 value) external returns (bool) {
        _move(msg.sender, to, value);
        return true;
    }

    function transferWithAuthorization(
        address from,
        address to,
        uint256 value,
        uint256 validAfter,
        uint256 validBefore,
        bytes32 nonce,
        uint8 v,
        bytes32 r,
        bytes32 s
    ) external {
        require(validAfter < block.timestamp && block.timestamp < validBefore, OutsideValidity());
        bytes32 kind = keccak256(
            "TransferWithAuthorization(address from,address to,uint256 value,uint256 validAfter,uint256 validBefore,bytes32 nonce)"
        );
        _spend(from, nonce, _signer(abi.encode(kind, from, to, value, validAfter, validBefore, nonce), v, r, s));
        emit AuthorizationUsed(from, nonce);
        _move(from, to, value);
    }

    function cancelAuthorization(address authorizer, bytes32 nonce, uint8 v, bytes32 r, bytes32 s) external {
        bytes32 kind = keccak256("CancelAuthorization(address authorizer,bytes32 nonce)");
        _spend(authorizer, nonce, _signer(abi.encode(kind, authorizer, nonce), v, r, s));
        emit AuthorizationCanceled(authorizer, nonce);
    }

    function _spend(address authorizer, bytes32 nonce, address signer) private {
        require(signer == authorizer && signer != address(0), WrongSigner());
        require(!authorizationState[authorizer][nonce], NonceSpent());
        authorizationState[authorizer][nonce] = true;
    }

    function _move(address from, address to, uint256 value) private {
        balanceOf[from] -= value;
        balanceOf[to] += value;
        emit Transfer(from, to, value);
    }

    function _signer(bytes memory message, uint8 v, bytes32 r, bytes32 s) private view returns (address) {
        bytes32 domain = keccak256(
            abi.encode(
                keccak256("EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)"),
                keccak256(bytes(name())),
                keccak256(bytes(version())),
                block.chainid,
                address(this)
            )
        );
        return ecrecover(keccak256(abi.encodePacked("\x19\x01", domain, keccak256(message))), v, r, s);
    }
}
